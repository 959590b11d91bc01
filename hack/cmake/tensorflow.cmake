# Defines the target `tensorflow`, and those of the libraries that the worker must share with it:
# Abseil, Protobuf and gRPC. They are conda-forge's, or else the copies inside PyPI's TensorFlow.

set(TENSORFLOW_WHEEL "" CACHE PATH "The folder of PyPI's package, to build the GPU worker on it")
add_library(tensorflow INTERFACE)

if(NOT TENSORFLOW_WHEEL)
  find_package(absl REQUIRED)
  find_package(Protobuf CONFIG REQUIRED)
  find_package(gRPC CONFIG REQUIRED)
  find_library(TENSORFLOW tensorflow REQUIRED)
  find_library(TENSORFLOW_FRAMEWORK tensorflow_framework REQUIRED)
  target_link_libraries(tensorflow INTERFACE ${TENSORFLOW} ${TENSORFLOW_FRAMEWORK})
  return()
endif()

# The wheel was compiled as C++17, where Abseil has types of its own in place of C++20's.
set(overrides ${PROJECT_BINARY_DIR}/wheel-include)
file(READ ${TENSORFLOW_WHEEL}/include/absl/base/options.h options)
string(REGEX REPLACE "(#define ABSL_OPTION_USE_STD_(SOURCE_LOCATION|ORDERING)) 2" "\\1 0"
  options "${options}")
file(WRITE ${overrides}/new.h "${options}")
configure_file(${overrides}/new.h ${overrides}/absl/base/options.h COPYONLY)
include_directories(SYSTEM ${overrides} ${TENSORFLOW_WHEEL}/include
  ${TENSORFLOW_WHEEL}/include/external/grpc/include)

# The wheel also exports BoringSSL and curl, under the names of OpenSSL's and of the curl that AWS's
# SDK was built with. The first library to define a name supplies it, so ours come before it.
# TensorFlow keeps its BoringSSL all the same, as the two carry different symbol versions.
find_library(CURL curl REQUIRED)
target_link_libraries(tensorflow INTERFACE
  -Wl,--push-state,--no-as-needed OpenSSL::SSL OpenSSL::Crypto ${CURL}
  ${TENSORFLOW_WHEEL}/libtensorflow_cc.so.2 ${TENSORFLOW_WHEEL}/libtensorflow_framework.so.2
  -Wl,--pop-state)
# conda-forge's TensorFlow has the same file names, so its folder comes last. The first is the
# image's own, which lets the tests run an unpacked image.
list(PREPEND CMAKE_BUILD_RPATH $ORIGIN/../../lib ${TENSORFLOW_WHEEL})
foreach(name absl::status absl::strings absl::time protobuf::libprotobuf gRPC::grpc++)
  add_library(${name} INTERFACE IMPORTED)
endforeach()

find_program(PROTOC protoc REQUIRED)
add_executable(protobuf::protoc IMPORTED)
set_target_properties(protobuf::protoc PROPERTIES IMPORTED_LOCATION ${PROTOC})
