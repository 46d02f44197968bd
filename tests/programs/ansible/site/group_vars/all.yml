a: all of the project
b: all of the project
