f: hidden by the folder
