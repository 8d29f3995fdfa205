# Makes a throwaway overlay of TREE the root, and runs a command there.
# Usage: enter.sh TREE [SOURCE TARGET ro|rw]... -- COMMAND...
set -euo pipefail
[[ $$ == 1 ]] || { echo "enter.sh must be PID 1 of private namespaces" >&2; exit 1; }

tree=$1
shift
scratch=$tree.scratch
root=$scratch/root

mkdir -p "$scratch"
mount -n -t tmpfs scratch "$scratch"
mkdir "$scratch"/{upper,work,root}
mount -n -t overlay -o "lowerdir=$tree,upperdir=$scratch/upper,workdir=$scratch/work" root "$root"
mount -n -t proc proc "$root/proc"
mount -n -t sysfs -o ro sysfs "$root/sys"
mount -n -t tmpfs -o mode=755 run "$root/run"
mount -n --rbind /dev "$root/dev"

while [[ $1 != -- ]]; do
    if [[ -d $1 ]]; then
        mkdir -p "$root$2"
    elif [[ ! -e $root$2 ]]; then
        install -D /dev/null "$root$2"
    fi
    mount -n --bind "$1" "$root$2"
    mount -n -o "remount,bind,$3" "$root$2"
    shift 3
done
shift

cd "$root"
pivot_root . mnt
export PATH=/usr/sbin:/usr/bin
umount -n --lazy /mnt
cd /
exec "$@"
