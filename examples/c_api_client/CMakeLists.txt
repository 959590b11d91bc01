find_library(TENSORFLOW tensorflow REQUIRED)
find_library(TENSORFLOW_FRAMEWORK tensorflow_framework REQUIRED)
tensor_program(c-api-client main.cpp LINKS server-def ${TENSORFLOW} ${TENSORFLOW_FRAMEWORK})
