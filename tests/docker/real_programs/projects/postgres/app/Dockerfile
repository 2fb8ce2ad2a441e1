FROM readyup-standin/gunicorn
COPY . /app
