c: mail of the project
d: mail of the project
