b: site beside
