# What an Xid asks for, the gravest first. One that is not listed is a warning.
service:
  verdict: fail
  advice: power-cycle the server, and call the vendor if it comes back
  codes: [54, 79, 167]
  meanings: {54: auxiliary power is not connected, 79: fell off the bus, 167: fatal PCIe timeout}
  source: &source NVIDIA's Xid catalog, as copied in leptonai/gpud 4a8de33a
reset:
  verdict: fail
  advice: reset the GPU or reboot
  codes: [46, 48, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158, 169, 171, 172]
  meanings:
    48: double-bit ECC error
    62: a micro-controller halted
    64: row remapping failed
    95: uncontained memory error
    109: context switch timeout
    119: the GSP firmware hung
    120: GSP firmware error
    136: link training failed
    140: unrecovered ECC error
    143: initialisation failed
  source: *source
nvlink:
  verdict: fail
  advice: reset the GPU, and have its NVLink looked at if it comes back
  codes: [74, 144, 145, 146, 147, 148, 149, 150]
  meanings: {74: NVLink error}
  source: *source
watch:
  verdict: warn
  advice: watch the GPU's ECC and remapping counts
  codes: [63, 92, 94, 160]
  meanings: {63: a row was remapped, 92: many single-bit ECC errors, 94: contained memory error}
  source: *source
application:
  verdict: warn
  advice: usually the application's own bug, so suspect the GPU only if other jobs meet it too
  codes: [8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85, 86, 88, 89, 96, 97,
          98, 99, 100, 101, 102, 103, 104, 105, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135, 139]
  meanings: {13: graphics engine exception, 31: memory page fault}
  source: *source
harmless:
  verdict: pass
  advice: nothing to do
  codes: [37, 38, 43, 44, 45, 66, 67, 93, 106, 107, 121, 137, 141, 152, 153, 157, 161]
  meanings: {43: an application stopped, 45: clean-up after a job}
  source: *source
