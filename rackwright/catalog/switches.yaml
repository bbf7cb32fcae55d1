qm8700: {kind: infiniband, ports: 40, gbps: 200, source: NVIDIA QM87xx manual}
qm8790: {kind: infiniband, ports: 40, gbps: 200, source: NVIDIA QM87xx manual}
qm9700: {kind: infiniband, ports: 64, gbps: 400, source: NVIDIA QM97xx manual}
qm9790: {kind: infiniband, ports: 64, gbps: 400, source: NVIDIA QM97xx manual}
sn5600: {kind: roce, ports: 128, gbps: 400, source: NVIDIA SN5000 manual}
