connectx-6: {title: ConnectX-6, device_id: "101b", gbps: 200, infiniband: true, source: pci.ids}
connectx-6-dx: {title: ConnectX-6 Dx, device_id: "101d", gbps: 200, infiniband: false, source: pci.ids}
connectx-7: {title: ConnectX-7, device_id: "1021", gbps: 400, infiniband: true, pcie_generation: 5, source: pci.ids}
