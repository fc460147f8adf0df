# deploy/image.sh builds this. Nothing is run in it, so one machine can build it for any platform.
FROM scratch
ADD rootfs.tar /
COPY lbctl /usr/local/bin/lbctl
ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
ENTRYPOINT ["lbctl"]
