# The simulator compiles kernels at run time against simulator/, whose machine_calls.h it also includes itself.
evtc_embed(evtc_objects simulator_files simulator *.cuh *.h)
target_include_directories(evtc_objects PRIVATE simulator)
