# "make image" builds this. Its context is bin/image, which has a binary for each platform.
ARG BASE=debian:bookworm-slim
FROM $BASE
RUN apt-get update \
 && apt-get install -y --no-install-recommends keepalived bird2 haproxy iptables ipvsadm ipset iproute2 kmod \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb
ARG TARGETARCH
COPY linux-$TARGETARCH/lbctl /usr/local/bin/lbctl
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["lbctl"]
