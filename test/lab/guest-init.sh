#!/bin/busybox sh
# The guest's first process. It makes the host's files its root, under a
# writable overlay, and hands over to labd. The kernel's command line sets
# $labd and $modules.
set -e
/bin/busybox --install -s /bin
for module in $(cat /modules/order); do insmod "/modules/$module"; done

mkdir /host /rw /new
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t tmpfs tmpfs /rw
mkdir /rw/upper /rw/work
mount -t overlay -o lowerdir=/host,upperdir=/rw/upper,workdir=/rw/work overlay /new

mkdir -p /new/usr/lib/modules
mount --bind "/host$modules" /new/usr/lib/modules
mount -t sysfs sysfs /new/sys
mount -t devtmpfs devtmpfs /new/dev
ln -s /proc/self/fd /new/dev/fd
exec switch_root /new "$labd"
