f: too deep
