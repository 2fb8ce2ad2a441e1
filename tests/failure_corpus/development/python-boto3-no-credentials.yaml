program: boto3 1.45.11 (Python 3.11.7)
fault: The keys are set as S3_ACCESS_KEY and S3_SECRET_KEY, which boto3 does not read.
remedy: Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
exit_code: 1
expected:
- credentials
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
        S3_ACCESS_KEY: dev
        S3_SECRET_KEY: devsecret
      depends_on:
      - minio
    minio:
      image: minio/minio
      expose:
      - '9000'
