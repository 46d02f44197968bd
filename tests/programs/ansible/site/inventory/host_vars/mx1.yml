e: mx1 beside
