tensor_program(c-api-client main.cpp LINKS server-def tensorflow)
