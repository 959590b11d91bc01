tensor_library(http connection.cpp server.cpp LINKS support httplib)
