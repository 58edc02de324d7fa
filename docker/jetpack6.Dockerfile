# This image has never been built. docs/jetson.md has its commands, and the steps that it follows.
FROM nvcr.io/nvidia/l4t-jetpack:r36.4.0
RUN apt-get update && apt-get install -y --no-install-recommends \
        python3-venv python3-numpy gstreamer1.0-plugins-good gstreamer1.0-plugins-bad \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m venv --system-site-packages /opt/env
ENV PATH=/opt/env/bin:$PATH GEARSHIFT_CACHE=/cache
COPY . /opt/gearshift
RUN pip install --no-cache-dir --upgrade pip
# JetPack's OpenCV was built for numpy 1.
RUN pip install --no-cache-dir "/opt/gearshift[tensorrt,serve,teach]" onnxruntime "numpy<2" "ml_dtypes<0.6"
WORKDIR /site
ENTRYPOINT ["gearshift"]
