e: mx1 of the project
