# Every honoured or ignored key, in each of its syntaxes. Compared with Compose, never deployed.
version: "3.9"
name: Every Key!

x-defaults: &defaults
  restart: unless-stopped
  labels: &labels {team: search, tier: 1, empty: null}
x-other: &other
  restart: always
  init: false
x-free: {octal: 010, float: 1.50, list: [1, null, "$$x"], day: 2024-02-03}

services:
  short:
    <<: [*defaults, *other]
    build: ./api
    command: python -m "shop api" --name='a b' c\ d "" "say \"hi\""
    entrypoint: ""
    environment: [A=1, B=x=y, C=, FROM_SHELL, UNSET, A=2]
    ports:
      - 3000
      - 2222:22
      - "8-11:8-11"
      - "9000-9005:90"
      - 127.0.0.1:5353:53/UDP
      - "[::1]:6001:6001"
      - "127.0.0.1::7000"
      - ":7001"
    expose: [80, 81-83/udp]
    volumes:
      - /anonymous
      - data:/data/
      - data:/copy:nocopy,ro
      - ./src:/src:cached
      - ../up:/up:ro,Z
      - ~/cache:/cache:rshared
      - /var/log/:/log
      - .:/project
    tmpfs: /run:size=1m
    dns: 10.0.0.2
    dns_search: example.com
    devices: [/dev/null, "/dev/zero:/dev/z", "/dev/tty:/dev/t:r", vendor.example/gpu=all]
    extra_hosts: ["db:10.0.0.5", "six=[::1]", "two=10.0.0.1,10.0.0.2", "old:::2"]
    depends_on: [long]
    networks: [front, default]
    secrets: [token]
    configs: [inline]
    sysctls: [net.core.somaxconn=1024]
    annotations: [a=b]
    healthcheck: {test: "curl -f localhost || exit 1"}
    ulimits: {nproc: 100, core: 0}
    gpus: all
    scale: 2
    cpus: 0.1
    mem_limit: 1.5g
    mem_reservation: 64 MiB
    pids_limit: 100
    pull_policy: if_not_present

  long:
    image: shop/long:1
    attach: false
    build:
      context: .
      dockerfile: docker/Long
      additional_contexts: {lib: ../lib, base: "service:short", remote: "docker-image://alpine"}
      args: {A: 1, FROM_SHELL: null, UNSET: null}
      cache_from: [shop/long]
      cache_to: ["type=inline"]
      entitlements: [network.host]
      extra_hosts: {db: 10.0.0.5}
      isolation: default
      labels: [a=b, bare]
      network: host
      no_cache: true
      no_cache_filter: deps
      platforms: [linux/amd64, linux/arm64]
      privileged: true
      provenance: mode=max
      pull: "true"
      sbom: false
      secrets: [token, {source: key, target: other}]
      shm_size: 64m
      ssh: [default]
      tags: [shop/long:latest]
      target: final
      ulimits: {nofile: {soft: 1, hard: 2}}
    platform: linux/amd64
    command: [serve, --port, "80"]
    entrypoint: []
    container_name: the-long-one
    hostname: long
    domainname: example.com
    environment: {A: yes, B: true, C: 1.10, D: null, E: "", F: 1e3, G: 2024-02-03, FROM_SHELL: null}
    labels: {<<: *labels, tier: 2}
    ports:
      - {target: 80, published: 8080}
      - {target: "81", published: 8081-8082, host_ip: 127.0.0.1, protocol: udp, mode: host}
      - {target: 82, name: web, app_protocol: http}
    volumes:
      - {type: volume, source: outside, target: /a, volume: {nocopy: true, subpath: x}}
      - {type: volume, target: /b, volume: {labels: [a=b]}}
      - {type: bind, source: ./c, target: /c, read_only: true, consistency: cached}
      - type: bind
        source: /d
        target: /d
        bind: {create_host_path: false, propagation: rslave, recursive: disabled, selinux: z}
      - {type: bind, source: e, target: /e, bind: {create_host_path: true}}
      - {type: tmpfs, target: /f, tmpfs: {size: 1m, mode: 0o1777}}
      - {type: image, source: shop/data, target: /g, image: {subpath: x}}
    devices: [{source: /dev/null, target: /dev/n, permissions: rw}]
    device_cgroup_rules: ["c 1:3 mr"]
    dns: [10.0.0.2, ""]
    dns_opt: ["ndots:2"]
    extra_hosts: {db: [10.0.0.5, "::5"], host.docker.internal: host-gateway}
    external_links: [legacy, "legacy2:alias"]
    mac_address: 02:42:ac:11:00:02
    networks:
      back:
        aliases: [db]
        driver_opts: {a: 1}
        gw_priority: 1
        interface_name: eth9
        ipv4_address: 172.28.0.5
        ipv6_address: 2001:db8::5
        link_local_ips: [169.254.0.5]
        mac_address: 02:42:ac:11:00:02
        priority: 10
      front: {}
      legacy:
    secrets: [{source: key, target: k, uid: "1", gid: "2", mode: 0400}]
    configs: [{source: file, target: /etc/c, mode: "0440"}, variable]
    healthcheck:
      test: [CMD, "true"]
      interval: 90s
      timeout: 1500ms
      start_period: 1d
      start_interval: 250ms
      retries: 0
    logging: {driver: json-file, options: {max-size: 1m, max-file: 3}}
    deploy:
      mode: replicated
      replicas: 1
      endpoint_mode: vip
      labels: [a=b]
      placement: {constraints: [node.role==manager], preferences: [spread: zone], max_replicas_per_node: 1}
      resources:
        limits: {cpus: "0.50", memory: 512M, pids: 5}
        reservations:
          cpus: 0.25
          memory: 20m
          devices:
            - {capabilities: [gpu], driver: nvidia, count: all}
            - {capabilities: [gpu], device_ids: ["0"], options: {a: b}}
            - {capabilities: [tpu]}
          generic_resources: [discrete_resource_spec: {kind: gpu, value: 2}]
      restart_policy: {condition: on-failure, delay: 0s, max_attempts: 3, window: 2m}
      update_config: {order: stop-first, parallelism: 0, delay: 1s, failure_action: pause, monitor: 0s, max_failure_ratio: 0.3}
      rollback_config: {order: start-first, parallelism: 0}
    develop:
      watch:
        - {path: ./src, action: sync, target: /src, ignore: "*.pyc", include: ["*.py"], initial_sync: true}
        - {path: ./etc, action: sync+exec, target: /etc, exec: {command: reload now}}
    blkio_config:
      weight: 300
      weight_device: [{path: /dev/sda, weight: 400}]
      device_read_bps: [{path: /dev/sda, rate: 12mb}]
      device_write_bps: [{path: /dev/sda, rate: 1024}]
      device_read_iops: [{path: /dev/sda, rate: 120}]
      device_write_iops: [{path: /dev/sda, rate: 30}]
    cap_add: [NET_ADMIN]
    cap_drop: [ALL]
    cgroup: private
    cgroup_parent: agents
    cpu_count: 2
    cpu_percent: 50
    cpu_period: 100000
    cpu_quota: "50000"
    cpu_rt_period: 1400
    cpu_rt_runtime: 400
    cpu_shares: 512
    cpuset: 0-1
    credential_spec: {file: spec.json}
    gpus: [{driver: nvidia, count: 2}]
    group_add: [mail, "100"]
    init: true
    ipc: shareable
    isolation: default
    mem_swappiness: 10
    memswap_limit: -1
    oom_kill_disable: true
    oom_score_adj: -500
    post_start: [{command: ./warm up, user: root, privileged: true, working_dir: /, environment: [A=1]}]
    pre_stop: [command: [./drain]]
    privileged: "yes"
    pull_policy: every_12h
    read_only: true
    restart: on-failure:3
    runtime: runc
    security_opt: ["no-new-privileges:true", seccomp=unconfined]
    shm_size: 2gb
    stdin_open: true
    stop_grace_period: 1m
    stop_signal: SIGINT
    storage_opt: {size: 1G}
    sysctls: {net.ipv4.ip_forward: 1}
    tty: true
    ulimits: {nofile: {soft: 0, hard: 2048}, memlock: -1}
    user: "1000:1000"
    userns_mode: host
    uts: host
    working_dir: /app
    x-mine: 1

  borrower:
    build: {dockerfile_inline: "FROM scratch\nENV A=$$B\n"}
    network_mode: service:long
    pid: service:long
    volumes_from: ["short:ro", "container:legacy:rw"]
    healthcheck: {disable: true}
    deploy: {}
    restart: no
    tty: false

  linker:
    build: https://example.com/shop.git#main:api
    links: ["long:db", short]
    depends_on:
      short: {condition: service_healthy, restart: false}
      borrower: {condition: service_completed_successfully, restart: true}
      debug: {condition: service_started, required: false}

  debug:
    image: shop/debug
    profiles: [debug]
    volumes: ["unused:/unused"]

networks:
  front:
  back:
    name: the-back
    driver: bridge
    driver_opts: {com.docker.network.driver.mtu: 1400}
    attachable: true
    internal: true
    enable_ipv4: true
    enable_ipv6: false
    labels: [a=b]
    ipam:
      driver: default
      options: {a: b}
      config: [{subnet: 172.28.0.0/16, ip_range: 172.28.5.0/24, gateway: 172.28.5.254, aux_addresses: {h: 172.28.1.5}}]
  legacy: {external: {name: old}}
  unused:

volumes:
  data: {driver: local, driver_opts: {type: none, o: bind, device: ./data}, labels: {a: b}}
  outside: {external: true}
  unused:

secrets:
  token: {environment: FROM_SHELL}
  key: {file: ./key.pem, name: the-key, labels: [a=b]}

configs:
  inline: {content: "port=${PORT:-80}\ncost=$$5\n"}
  file: {file: ~/c.ini}
  variable: {environment: FROM_SHELL}
