# The simulator compiles kernels at run time against its twins, whose machine_calls.h it also includes itself.
evtc_embed(evtc_objects simulator_files src/sim/twins *.cuh *.h)
