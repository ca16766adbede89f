# `evtc emit --format c` copies these files, which the library itself runs, into its output. See support/portable.h.
evtc_embed(evtc_objects portable_files src
           plan/launch_data.h plan/target.h export/exported.[ch] ir/size_step.h
           runtime/arguments.[ch] runtime/cuda_context.[ch] runtime/cuda_driver.[ch] runtime/cuda_functions.def
           runtime/device.h runtime/launch.[ch] runtime/prepared.[ch]
           support/number.[ch] support/overlap.[ch] support/portable.[ch] support/scope.h support/tensor.[ch]
           support/types.def)
evtc_embed(evtc_objects public_header include evtc.h)
