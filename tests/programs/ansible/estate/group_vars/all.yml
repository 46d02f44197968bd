zone: filed-for-all
retries: 1
