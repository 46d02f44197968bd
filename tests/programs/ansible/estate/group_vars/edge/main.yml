zone: filed-for-edge
