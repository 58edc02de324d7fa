# This image has never been built. docs/jetson.md has its commands.
FROM python:3.12-slim
ENV GEARSHIFT_CACHE=/cache
COPY . /opt/gearshift
RUN pip install --no-cache-dir "/opt/gearshift[cpu,serve,teach]"
WORKDIR /site
ENTRYPOINT ["gearshift"]
