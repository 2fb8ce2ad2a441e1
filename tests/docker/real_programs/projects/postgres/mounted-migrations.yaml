# An override, with which a new migration changes no image and no setting.
services:
  migrate:
    volumes: ["./mounted:/app/migrations/versions:ro"]
