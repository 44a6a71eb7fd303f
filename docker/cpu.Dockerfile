# From an unpacked linux-cpu archive: docker build -t expert-arena -f docker/cpu.Dockerfile FOLDER
FROM debian:12-slim
# For downloading models.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*

COPY . /opt/expert-arena
ENV PATH=/opt/expert-arena/bin:$PATH
RUN expert-arena verify /opt/expert-arena

ENV EXPERT_ARENA_CACHE=/cache/expert-arena HF_HOME=/cache/huggingface LLAMA_ARG_HOST=0.0.0.0
EXPOSE 9931
ENTRYPOINT ["expert-arena"]
