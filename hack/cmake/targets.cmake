# The three kinds of target. Each takes NAME, its sources, and LINKS with its libraries.

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})

function(tensor_library name)
  cmake_parse_arguments(arg "" "" LINKS ${ARGN})
  add_library(${name} STATIC ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PUBLIC ${arg_LINKS})
endfunction()

function(tensor_program name)
  cmake_parse_arguments(arg "" "" LINKS ${ARGN})
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${arg_LINKS})
  target_compile_definitions(${name} PRIVATE TENSOR_VERSION="${PROJECT_VERSION}")
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

function(tensor_test name)
  cmake_parse_arguments(arg "" "" LINKS ${ARGN})
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE Catch2::Catch2WithMain ${arg_LINKS})
  # Optimising Catch2's macros costs far more time than it saves.
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

# cpp-httplib is one large header. Its own splitting scheme, applied here, lets it be compiled
# once: sources see its declarations alone.
find_file(HTTPLIB_HEADER httplib.h REQUIRED)
set(httplib_dir ${PROJECT_BINARY_DIR}/httplib)
file(READ ${HTTPLIB_HEADER} whole)
string(REPEAT "-" 76 border)
set(border "// ${border}\n")
string(FIND "${whole}" "${border}" first)
string(FIND "${whole}" "${border}" last REVERSE)
if(first EQUAL last)
  message(FATAL_ERROR "${HTTPLIB_HEADER} no longer marks where its definitions are")
endif()
math(EXPR length "${last} - ${first}")
string(SUBSTRING "${whole}" 0 ${first} head)
string(SUBSTRING "${whole}" ${first} ${length} definitions)
string(SUBSTRING "${whole}" ${last} -1 tail)
string(REPLACE "inline " "" definitions "${definitions}")
file(WRITE ${httplib_dir}/new.h "${head}${tail}")
file(WRITE ${httplib_dir}/new.cpp "#include \"httplib.h\"\nnamespace httplib {\n${definitions}}\n")
file(COPY_FILE ${httplib_dir}/new.h ${httplib_dir}/httplib.h ONLY_IF_DIFFERENT)
file(COPY_FILE ${httplib_dir}/new.cpp ${httplib_dir}/httplib.cpp ONLY_IF_DIFFERENT)
add_library(httplib STATIC ${httplib_dir}/httplib.cpp)
# Not SYSTEM, or the environment's own include folder could come first.
target_include_directories(httplib BEFORE PUBLIC ${httplib_dir})
# Waiting for "100 Continue" would double the round trips of every write.
target_compile_definitions(httplib PUBLIC CPPHTTPLIB_OPENSSL_SUPPORT CPPHTTPLIB_LISTEN_BACKLOG=128
  CPPHTTPLIB_EXPECT_100_THRESHOLD=0)
target_compile_options(httplib PRIVATE -w)
target_link_libraries(httplib PUBLIC OpenSSL::SSL OpenSSL::Crypto Threads::Threads)
