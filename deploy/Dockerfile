# docker build -f deploy/Dockerfile -t perfgate .
# The driver is the node's: the container runtime mounts it, as for any GPU workload.
FROM python:3.12-slim
COPY . /src
RUN pip install --no-cache-dir "/src[cuda]" && rm -r /src
# NVIDIA's runtime mounts its OpenCL library, but no file that names it.
RUN mkdir -p /etc/OpenCL/vendors && echo libnvidia-opencl.so.1 >/etc/OpenCL/vendors/nvidia.icd
# GKE mounts the driver here, and leaves it to the image to put that on the library path.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
