a: all beside
