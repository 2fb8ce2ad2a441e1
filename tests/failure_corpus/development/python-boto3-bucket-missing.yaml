program: boto3 1.45.11 (Python 3.11.7)
fault: The bucket uploads was never created.
remedy: Create the bucket before the app starts.
exit_code: 1
expected:
- - NoSuchBucket
  - bucket does not exist
source: main.py:5
service: api
compose: |
  services:
    api:
      image: acme/api:dev
      command: python main.py
      environment:
        S3_ENDPOINT: http://minio:9000
        BUCKET: uploads
        AWS_EC2_METADATA_DISABLED: 'true'
        AWS_ACCESS_KEY_ID: dev
        AWS_SECRET_ACCESS_KEY: devsecret
      depends_on:
      - minio
    minio:
      image: minio/minio
      expose:
      - '9000'
