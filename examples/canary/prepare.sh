#!/bin/sh
# Gives each node the old driver. Run it in a copy of this folder.
set -eu
mkdir drivers
for release in 2024.2 2025.0; do
    folder=$(perfgate stacks path files-$release)
    ln -s "$folder" drivers/intel-$release
done
for node in tuned1 tuned2 tuned3 plain1 plain2 plain3 hung; do
    ./install.sh $node intel-2024.2
done
# Nothing ever writes to this pipe, so the loader hangs as it opens the driver.
rm nodes/hung/driver.icd installs.log
mkfifo nodes/hung/stuck.so
echo "$PWD/nodes/hung/stuck.so" >nodes/hung/driver.icd
