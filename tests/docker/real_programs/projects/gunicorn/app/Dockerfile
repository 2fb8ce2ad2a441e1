FROM readyup-standin/gunicorn
COPY . /app
CMD ["gunicorn", "--chdir", "/app", "--bind", "0.0.0.0:8000", "--workers", "2", "app:application"]
