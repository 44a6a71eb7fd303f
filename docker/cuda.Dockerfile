# From an unpacked linux-cuda archive: docker build -t expert-arena -f docker/cuda.Dockerfile FOLDER
# The archive has CUDA's libraries, and NVIDIA's container toolkit adds the driver's, so the base needs neither.
FROM debian:12-slim
# For downloading models.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*

COPY . /opt/expert-arena
ENV PATH=/opt/expert-arena/bin:$PATH
RUN expert-arena verify /opt/expert-arena
RUN test -e /opt/expert-arena/bin/libggml-cuda.so || { echo "This is not a linux-cuda archive." >&2; exit 1; }

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility NVIDIA_REQUIRE_CUDA="cuda>=13.3"
ENV EXPERT_ARENA_CACHE=/cache/expert-arena HF_HOME=/cache/huggingface LLAMA_ARG_HOST=0.0.0.0
EXPOSE 9931
ENTRYPOINT ["expert-arena"]
