program: flask 3.1.3, sqlalchemy 2.1.10 (Python 3.11.7)
fault: The folder of the SQLite file does not exist because the volume is mounted elsewhere.
remedy: Point DATABASE_URL at /data/notes.db.
exit_code: 1
expected:
- unable to open database file
source: app.py:7
service: web
compose: |
  services:
    web:
      image: acme/web:dev
      command: flask run --host 0.0.0.0
      ports:
      - 5000:5000
      environment:
        DATABASE_URL: sqlite:////app/data/notes.db
      volumes:
      - notes:/data
  volumes:
    notes: {}
