# From the repository's root:  make build && docker build -f deploy/Dockerfile -t lbctl:dev bin
FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends keepalived iptables ipvsadm ipset iproute2 kmod \
 && rm -rf /var/lib/apt/lists/*
COPY lbctl /usr/local/bin/lbctl
ENTRYPOINT ["lbctl"]
