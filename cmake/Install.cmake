# `cmake --install`: the libraries, evtc.h, the command, a CMake package and a pkg-config file. All may be moved together.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/evtc")
set(generated "${PROJECT_BINARY_DIR}/generated")
set_target_properties(evtc_shared PROPERTIES EXPORT_NAME evtc)
set_target_properties(evtc_cli PROPERTIES EXPORT_NAME command)

install(TARGETS evtc_shared evtc_static evtc_cli EXPORT evtc INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(FILES "${PROJECT_SOURCE_DIR}/include/evtc.h" TYPE INCLUDE)
install(EXPORT evtc NAMESPACE evtc:: FILE evtcConfig.cmake DESTINATION "${package_folder}")
write_basic_package_version_file("${generated}/evtcConfigVersion.cmake" COMPATIBILITY SameMajorVersion)
install(FILES "${generated}/evtcConfigVersion.cmake" DESTINATION "${package_folder}")

file(RELATIVE_PATH headers_from_libraries "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(TRANSFORM static_dependencies PREPEND -l OUTPUT_VARIABLE private_libraries)
list(JOIN private_libraries " " private_libraries)
file(CONFIGURE OUTPUT "${generated}/evtc.pc" @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${libdir}/@headers_from_libraries@

Name: evtc
Description: Fused GEMM and convolution epilogues, compiled at run time
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -levtc
Libs.private: @private_libraries@
]])
install(FILES "${generated}/evtc.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
