#!/usr/bin/env bash
# node.sh DIR TOOLS REGISTRY_PORT: run a Kubernetes of one node until standard input closes, then
# remove it, and DIR with it. DIR/images.tar is imported. Prints the host's id of the node's first
# process once the control plane has started.
#
# The node has its own network, mounts, processes and cgroups. Its network has no uplink.
# This protects the machine from accidents, but it is not a security boundary.
set -euo pipefail

SELF=$(realpath "$0") DIR=$1 TOOLS=$2 REGISTRY=127.0.0.1:$3 STAGE=${4:-keep}
export PATH=$TOOLS/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export GOGC=400 # Fewer garbage collections in every component.
NODE=node1
NODE_IP=10.244.0.1 # The address of the pods' bridge.
POD_CIDR=10.244.0.0/24
SERVICE_CIDR=10.96.0.0/22
PAUSE=localhost/pause:1
cd "$DIR"

die() { echo "$*" >&2; exit 1; }

wait_for() {
    local deadline=$((SECONDS + 120))
    until "$@" >/dev/null 2>&1; do
        [[ ! -s exited ]] || die "$(head -1 exited) exited"
        ((SECONDS < deadline)) || die "timed out waiting for: $*"
        sleep 0.1
    done
}

# One certificate authority, and one certificate for both the API server and the kubelet.
write_credentials() {
    local new=(openssl req -x509 -days 30 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256)
    "${new[@]}" -subj /CN=test-ca -keyout ca.key -out ca.crt -addext keyUsage=critical,keyCertSign
    "${new[@]}" -subj /CN=$NODE -keyout node.key -out node.crt -CA ca.crt -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
        -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:${SERVICE_CIDR%.*}.1,DNS:$NODE"
    openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
    openssl rand -hex 16 >token
    echo "$(<token),admin,admin,system:masters" >tokens.csv
    cat >node.kubeconfig <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
users: [{name: admin, user: {token: "$(<token)"}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority: ca.crt}}]
END
}

write_config() {
    mkdir cni
    cat >cni/10-bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "subnet": "$POD_CIDR", "routes": [{"dst": "$SERVICE_CIDR"}]}}]}
END
    cat >containerd.toml <<END
version = 2
root = "$DIR/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"] # It would create /opt/containerd.
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE"
  restrict_oom_score_adj = true # Lowering the score needs CAP_SYS_RESOURCE.
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "$TOOLS/cni"
  conf_dir = "$DIR/cni"
[plugins."io.containerd.grpc.v1.cri".registry.mirrors."docker.io"]
  endpoint = ["http://$REGISTRY"]
END
    cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
tlsCertFile: $DIR/node.crt
tlsPrivateKeyFile: $DIR/node.key
authentication: {x509: {clientCAFile: $DIR/ca.crt}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
evictionHard: {memory.available: "0%", nodefs.available: "0%", imagefs.available: "0%"}
imageGCHighThresholdPercent: 100 # The sandbox's image could not be pulled again.
serializeImagePulls: false
registryPullQPS: 0
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: /etc/resolv.conf
volumePluginDir: $DIR/volume-plugins
END
    cat >kube-proxy.yaml <<END
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: $DIR/node.kubeconfig}
mode: iptables
clusterCIDR: $POD_CIDR
oomScoreAdj: 0
conntrack: {maxPerCore: 0} # These limits apply to the whole machine.
END
    cat >audit.yaml <<END
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
- level: Metadata
  userGroups: ["system:serviceaccounts"]
END
    cat >Corefile <<END
cluster.local {
    kubernetes {
        kubeconfig $DIR/node.kubeconfig test
    }
}
. {
    template ANY ANY {
        rcode NXDOMAIN
    }
}
END
    cat >registry.yaml <<END
version: 0.1
storage: {filesystem: {rootdirectory: $DIR/registry}}
http: {addr: "$REGISTRY"}
END
}

# The sandbox's image, as `docker save` would write it: a static busybox that sleeps.
write_pause_image() (
    mkdir -p pause/root/bin
    cd pause
    cp "$TOOLS/bin/busybox" root/bin/sleep
    tar -C root -cf layer.tar .
    cat >config.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Entrypoint": ["/bin/sleep", "2147483647"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -d' ' -f1)"]}}
END
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$PAUSE\"], \"Layers\": [\"layer.tar\"]}]" \
        >manifest.json
    tar -cf ../pause.tar manifest.json config.json layer.tar
)

# Move into a new child of the caller's cgroup in each hierarchy, so that its limits still hold.
enter_cgroups() {
    local controllers path mount group
    while IFS=: read -r _ controllers path; do
        mount=${controllers#name=}
        mount=/sys/fs/cgroup/${mount:-unified}
        [[ -e $mount/cgroup.procs ]] || continue
        group=$mount${path%/}/${DIR##*/}
        mkdir "$group"
        echo "$group" >>cgroups
        if [[ $controllers == cpuset ]]; then # A new cpuset starts empty.
            cat "$group/../cpuset.cpus" >"$group/cpuset.cpus"
            cat "$group/../cpuset.mems" >"$group/cpuset.mems"
        fi
        echo $BASHPID >"$group/cgroup.procs"
        echo "$controllers" >>controllers
    done <<<"$(</proc/self/cgroup)"
}

isolate() {
    local controllers name key
    mount -t proc proc /proc
    hostname $NODE

    # A fresh /sys shows our network, and our cgroups as the root of each tree.
    umount -l /sys
    mount -t sysfs -o ro sysfs /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r controllers; do
        name=${controllers#name=}
        name=/sys/fs/cgroup/${name:-unified}
        mkdir "$name"
        case $controllers in
            "") mount -t cgroup2 cgroup2 "$name" ;;
            name=*) mount -t cgroup -o "none,$controllers" cgroup "$name" ;;
            *) mount -t cgroup -o "$controllers" cgroup "$name" ;;
        esac
    done <controllers

    # The kubelet overwrites these settings of the whole machine, so it gets plain files.
    mkdir sysctl
    for key in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} \
        kernel/keys/root_max{keys,bytes}; do
        cat "/proc/sys/$key" >"sysctl/${key##*/}"
        mount --bind "sysctl/${key##*/}" "/proc/sys/$key"
    done

    # Some paths under /run, /var/lib and /var/log are fixed, whatever the flags say.
    mkdir var-lib var-log
    echo "nameserver 127.0.0.1" >resolv.conf
    printf '127.0.0.1 localhost\n%s %s\n' $NODE_IP $NODE >hosts
    mount --bind hosts /etc/hosts
    mount --bind resolv.conf /etc/resolv.conf
    mount -t tmpfs tmpfs /run
    mount --bind var-lib /var/lib
    mount --bind var-log /var/log
    mount --make-rshared / # It was made private first, so nothing reaches the machine.

    ip link set lo up
    # A bridge would otherwise change its address as pods come and go.
    ip link add cni0 address 02:00:00:00:00:01 type bridge
    ip address add $NODE_IP/${POD_CIDR#*/} dev cni0
    ip link set cni0 up
    ip route add $SERVICE_CIDR dev cni0
    echo 1 >/proc/sys/net/ipv4/ip_forward
    echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
}

start() { { "$@" || true; echo "$1" >>exited; } >"log/$1.log" 2>&1 & }

# The images are also pushed to the registry, which replaces Docker Hub here: a pod whose image
# is tagged `latest` pulls it by default.
import_images() {
    local ctr=(ctr --namespace k8s.io images) image
    wait_for ctr version
    "${ctr[@]}" import pause.tar
    "${ctr[@]}" import images.tar
    rm images.tar
    wait_for busybox wget -O- "http://$REGISTRY/v2/"
    for image in $("${ctr[@]}" list --quiet | grep ^docker.io/); do
        "${ctr[@]}" push --plain-http "$REGISTRY/${image#docker.io/}" "$image"
    done
}

# The node's first process. When it ends, the kernel ends all the others.
boot() {
    local pid config=--kubeconfig=$DIR/node.kubeconfig
    # A client's usual 20 calls a second would make a thousand pods take minutes.
    local controller=("$config" --leader-elect=false --secure-port=0 --kube-api-qps=500)
    read -r pid _ </proc/self/stat # Still the machine's /proc.
    isolate
    start containerd --config containerd.toml
    start docker-registry serve registry.yaml
    start etcd --data-dir /run/etcd # In memory, so that a busy disk stalls nothing.
    start kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
        --advertise-address=$NODE_IP --service-cluster-ip-range=$SERVICE_CIDR \
        --tls-cert-file=node.crt --tls-private-key-file=node.key \
        --token-auth-file=tokens.csv --client-ca-file=ca.crt --authorization-mode=RBAC \
        --enable-admission-plugins=PodNodeSelector,PodTolerationRestriction \
        --audit-policy-file=audit.yaml --audit-log-path=audit.log --audit-log-maxsize=1000 \
        --service-account-issuer=https://kubernetes.default.svc \
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
        --kubelet-client-certificate=node.crt --kubelet-client-key=node.key \
        --kubelet-certificate-authority=ca.crt --kubelet-preferred-address-types=InternalIP
    import_images >log/images.log
    wait_for kubectl "$config" --cache-dir=/run/kubectl get --raw /readyz
    # The long grace period is for simulated nodes, which send no heartbeat.
    start kube-controller-manager "${controller[@]}" --node-monitor-grace-period=24h \
        --service-account-private-key-file=accounts.key --root-ca-file=ca.crt \
        --flex-volume-plugin-dir="$DIR/volume-plugins"
    start kube-scheduler "${controller[@]}"
    start kubelet "$config" --config=kubelet.yaml --root-dir="$DIR/kubelet" --node-ip=$NODE_IP
    start kube-proxy --config=kube-proxy.yaml
    start coredns -conf Corefile
    wait_for busybox nslookup -type=a kubernetes.default.svc.cluster.local
    wait_for busybox nc -w1 ${SERVICE_CIDR%.*}.1 443 -e true # kube-proxy has written its rules.
    echo "$pid"
    cat <&0 >/dev/null & wait $!
}

remove() {
    local group deadline=$((SECONDS + 60))
    while read -r group; do # A cgroup can be removed once its last process has gone.
        until [[ ! -d $group ]] || find "$group" -depth -type d -delete 2>/dev/null; do
            ((SECONDS < deadline)) || die "cannot remove $group"
            sleep 0.1
        done
    done <cgroups
    rm -rf --one-file-system "$DIR"
}

keep() {
    mkdir -p log
    touch cgroups
    # After a failed start too, the logs stay until the caller has read them and closes stdin.
    trap 'exec >&-; cat >/dev/null; remove' EXIT
    write_credentials
    write_config
    write_pause_image
    (
        enter_cgroups
        exec unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child \
            bash "$SELF" "$DIR" "$TOOLS" "${REGISTRY#*:}" boot
    )
}

"$STAGE"
