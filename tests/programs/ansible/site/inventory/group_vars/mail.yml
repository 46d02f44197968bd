c: mail beside
