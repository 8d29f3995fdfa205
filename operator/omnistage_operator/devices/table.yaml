# The built-in rows; tables.py says what each field means. The names of whole devices are in
# omnistage_api.platforms. All of this is read from vendors' and clouds' sources, and none ran on hardware.
# "Unconfirmed" marks what even those sources leave open.

cuda:
  architectures: [amd64, arm64]
  domain: [nvidia.com/gpu.clique]
  fp8From: [8, 9]
  bfloat16From: [8, 0]
  # vLLM 0.30's image, which vLLM-Omni's is built on, has CUDA 13.
  minCompute: [7, 5]
  minDriver: 580
  compatibilityVariable: VLLM_ENABLE_CUDA_COMPATIBILITY
  minCompatibleDriver: 535
  oldDrivers: [418, 440, 450, 455, 460, 465, 470, 495, 510, 515, 520, 525, 530, 535, 545, 550, 555, 560, 565,
               570, 575]
  resources:
    nvidia.com/gpu: {hamiAnnotation: hami.io/node-nvidia-register, hamiMemory: nvidia.com/gpumem}
    nvidia.com/gpu.shared: {sharing: time-slicing}
    mig:
      pattern: 'nvidia\.com/mig-(?P<part>(\d+c\.)?\d+g\.\d+gb[\w.+-]*?)(?P<shared>\.shared)?'
  divided:
    nvidia.com/gpu.slices.gi: []
    nvidia.com/gpu.sharing-strategy: [mps, time-slicing]
    cloud.google.com/gke-gpu-partition-size: []
    cloud.google.com/gke-gpu-sharing-strategy: []
  labellers:
    nvidia-mig:
      product: ["nvidia.com/mig-{part}.product"]
      pattern: &discovered '(?P<product>.+?)(-MIG-((?P<invalid>INVALID)|(?P<part>.+?)))?(?P<shared>-SHARED)?'
      memory: ["nvidia.com/mig-{part}.memory"]
      count: ["nvidia.com/mig-{part}.count"]
      sharing: ["nvidia.com/mig-{part}.sharing-strategy"]
      replicas: ["nvidia.com/mig-{part}.replicas"]
    nvidia:
      product: [nvidia.com/gpu.product]
      pattern: *discovered
      memory: [nvidia.com/gpu.memory]
      count: [nvidia.com/gpu.count]
      sharing: [nvidia.com/gpu.sharing-strategy]
      replicas: [nvidia.com/gpu.replicas]
      computeMajor: [nvidia.com/gpu.compute.major]
      computeMinor: [nvidia.com/gpu.compute.minor]
      driverMajor: [nvidia.com/cuda.driver-version.major, nvidia.com/cuda.driver.major]
      driverVersion: [nvidia.com/cuda.driver-version.full]
    gke:
      cloud: true
      product: [cloud.google.com/gke-accelerator]
      part: [cloud.google.com/gke-gpu-partition-size]
      sharing: [cloud.google.com/gke-gpu-sharing-strategy]
      replicas: [cloud.google.com/gke-max-shared-clients-per-gpu]
    karpenter:
      cloud: true
      spelling: aws
      product: [karpenter.k8s.aws/instance-gpu-name]
      memory: [karpenter.k8s.aws/instance-gpu-memory]
      count: [karpenter.k8s.aws/instance-gpu-count]
    eks:
      cloud: true
      spelling: aws
      product: [eks.amazonaws.com/instance-gpu-name]
      memory: [eks.amazonaws.com/instance-gpu-memory]
      count: [eks.amazonaws.com/instance-gpu-count]
    instance: &instance {cloud: true, listed: true, product: [node.kubernetes.io/instance-type]}
    azure:
      cloud: true
      product: [karpenter.azure.com/sku-gpu-name]
      count: [karpenter.azure.com/sku-gpu-count]
  drivers:
    gpu.nvidia.com:
      partClass: mig.nvidia.com
      product: productName
      part: profile
      compute: cudaComputeCapability
      driverVersion: driverVersion
      memory: memory
      foreign: {type: [vfio]}
  products:
    K80:
      compute: [3, 7]
      labelled:
        nvidia: [Tesla-K80]
        gke: [nvidia-tesla-k80]
        aws: [k80]
        instance: [p2.xlarge, p2.8xlarge, p2.16xlarge]
    M60:
      compute: [5, 2]
      labelled:
        nvidia: [Tesla-M60]
        aws: [m60]
        azure: [M60]
        instance: [g3s.xlarge, g3.4xlarge, g3.8xlarge, g3.16xlarge]
    P4: {compute: [6, 1], labelled: {nvidia: [Tesla-P4], gke: [nvidia-tesla-p4]}}
    P40: {compute: [6, 1], labelled: {nvidia: [Tesla-P40], azure: [P40]}}
    P100 16GB:
      compute: [6, 0]
      labelled: {nvidia: [Tesla-P100-PCIE-16GB], gke: [nvidia-tesla-p100], azure: [P100]}
    V100 16GB:
      compute: [7, 0]
      labelled:
        nvidia: [Tesla-V100-PCIE-16GB, Tesla-V100-SXM2-16GB]
        gke: [nvidia-tesla-v100]
        aws: [v100]
        azure: [V100]
        instance: [p3.2xlarge, p3.8xlarge, p3.16xlarge, Standard_NC6s_v3, Standard_NC12s_v3, Standard_NC24s_v3]
    V100 32GB:
      compute: [7, 0]
      labelled:
        nvidia: [Tesla-V100-PCIE-32GB, Tesla-V100-SXM2-32GB]
        aws: [v100]
        azure: [V100]
        instance: [p3dn.24xlarge, Standard_ND40rs_v2]
    V100S 32GB: {compute: [7, 0], labelled: {nvidia: [Tesla-V100S-PCIE-32GB]}}
    T4 16GB:
      compute: [7, 5]
      memory: 15360Mi
      labelled:
        nvidia: [Tesla-T4]
        gke: [nvidia-tesla-t4]
        aws: [t4]
        azure: [T4]
        instance: [g4dn.xlarge, g4dn.2xlarge, g4dn.4xlarge, g4dn.8xlarge, g4dn.12xlarge, g4dn.16xlarge,
                   Standard_NC4as_T4_v3, Standard_NC8as_T4_v3, Standard_NC16as_T4_v3, Standard_NC64as_T4_v3]
    A10:
      compute: [8, 6]
      memory: 23028Mi
      # Azure's smaller A10 sizes are fractions of a card.
      labelled: {nvidia: [NVIDIA-A10], instance: [Standard_NV36ads_A10_v5]}
    A10G:
      compute: [8, 6]
      memory: 23028Mi
      labelled:
        nvidia: [NVIDIA-A10G]
        aws: [a10g]
        instance: [g5.xlarge, g5.2xlarge, g5.4xlarge, g5.8xlarge, g5.12xlarge, g5.16xlarge, g5.24xlarge,
                   g5.48xlarge]
    L4:
      compute: [8, 9]
      memory: 23034Mi
      labelled:
        nvidia: [NVIDIA-L4]
        gke: [nvidia-l4]
        aws: [l4]
        instance: [g6.xlarge, g6.2xlarge, g6.4xlarge, g6.8xlarge, g6.12xlarge, g6.16xlarge, g6.24xlarge,
                   g6.48xlarge]
    L40S:
      compute: [8, 9]
      memory: 46068Mi
      labelled:
        nvidia: [NVIDIA-L40S]
        aws: [l40s]
        instance: [g6e.xlarge, g6e.2xlarge, g6e.4xlarge, g6e.8xlarge, g6e.12xlarge, g6e.16xlarge,
                   g6e.24xlarge, g6e.48xlarge]
    A100 SXM 40GB:
      compute: [8, 0]
      memory: 40960Mi
      labelled:
        nvidia: [NVIDIA-A100-SXM4-40GB, A100-SXM4-40GB]
        gke: [nvidia-tesla-a100]
        aws: [a100]
        azure: [A100]
        instance: [p4d.24xlarge, Standard_ND96asr_v4]
    A100 PCIe 40GB:
      compute: [8, 0]
      memory: 40960Mi
      labelled: {nvidia: [NVIDIA-A100-PCIE-40GB, A100-PCIE-40GB]}
    A100 SXM 80GB:
      compute: [8, 0]
      memory: 81920Mi
      labelled:
        nvidia: [NVIDIA-A100-SXM4-80GB, A100-SXM4-80GB]
        gke: [nvidia-a100-80gb]
        aws: [a100]
        azure: [A100]
        instance: [p4de.24xlarge, Standard_ND96amsr_A100_v4]
    A100 PCIe 80GB:
      compute: [8, 0]
      memory: 81920Mi
      labelled:
        nvidia: [NVIDIA-A100-80GB-PCIe]
        azure: [A100]
        instance: [Standard_NC24ads_A100_v4, Standard_NC48ads_A100_v4, Standard_NC96ads_A100_v4]
    H100 SXM:
      compute: [9, 0]
      memory: 81559Mi
      labelled:
        nvidia: [NVIDIA-H100-80GB-HBM3]
        gke: [nvidia-h100-80gb, nvidia-h100-mega-80gb]
        aws: [h100]
        azure: [H100]
        instance: [p5.48xlarge, Standard_ND96isr_H100_v5]
    H100 PCIe: {compute: [9, 0], memory: 81559Mi, labelled: {nvidia: [NVIDIA-H100-PCIe]}}
    H100 NVL:
      compute: [9, 0]
      memory: 95830Mi
      labelled:
        nvidia: [NVIDIA-H100-NVL]
        azure: [H100]
        instance: [Standard_NC40ads_H100_v5, Standard_NC80adis_H100_v5]
    H20: {compute: [9, 0], memory: 97871Mi, labelled: {nvidia: [NVIDIA-H20]}}
    H20-3e: {compute: [9, 0], memory: 143771Mi, labelled: {nvidia: [NVIDIA-H20-3e]}}
    H200 SXM:
      compute: [9, 0]
      memory: 143771Mi
      labelled:
        nvidia: [NVIDIA-H200]
        gke: [nvidia-h200-141gb]
        aws: [h200]
        instance: [p5e.48xlarge, p5en.48xlarge, Standard_ND96isr_H200_v5]
    H200 NVL: {compute: [9, 0], memory: 143771Mi, labelled: {nvidia: [NVIDIA-H200-NVL]}}
    B200:
      compute: [10, 0]
      memory: 183359Mi
      labelled: {nvidia: [NVIDIA-B200], gke: [nvidia-b200], aws: [b200], instance: [p6-b200.48xlarge]}
    GB200:
      compute: [10, 0]
      labelled:
        nvidia: [NVIDIA-GB200]
        gke: [nvidia-gb200]
        instance: [p6e-gb200.36xlarge, Standard_ND128isr_NDR_GB200_v6]
    GB10: {compute: [12, 1], unifiedMemory: true, labelled: {nvidia: [NVIDIA-GB10]}}
    RTX PRO 6000 96GB:
      compute: [12, 0]
      memory: 97887Mi
      aliases: [RTX PRO 6000 Blackwell Server Edition]
      labelled: {nvidia: [NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition], gke: [nvidia-rtx-pro-6000]}
    RTX 4090: {compute: [8, 9], memory: 24564Mi, aliases: ["4090"], labelled: {nvidia: [NVIDIA-GeForce-RTX-4090]}}
    RTX 5090: {compute: [12, 0], memory: 32607Mi, aliases: ["5090"], labelled: {nvidia: [NVIDIA-GeForce-RTX-5090]}}

rocm:
  architectures: [amd64]
  partitions: {spx: 1, dpx: 2, tpx: 3, qpx: 4, cpx: 8}
  # The two compute units of desktop and entry-level Ryzens.
  integrated: 13c0|1506|164e
  resources:
    amd.com/gpu: {hamiAnnotation: hami.io/node-amd-register, hamiMemory: amd.com/gpumem}
    partition: {pattern: 'amd\.com/(?P<part>[a-z]px_nps\d+)'}
  divided:
    amd.com/compute-memory-partition: &cut [cpx_nps1, cpx_nps2, cpx_nps4, dpx_nps1, dpx_nps2, qpx_nps1, qpx_nps4]
    amd.com/gpu.compute-memory-partition: *cut
  labellers:
    # Before the name, which some drivers give as AMD_Radeon_Graphics whatever the card.
    pci:
      listed: true
      product: [amd.com/gpu.device-id, "amd.com/gpu.device-id.{value}"]
    amd:
      product: [amd.com/gpu.product-name, "amd.com/gpu.product-name.{value}",
                beta.amd.com/gpu.product-name, "beta.amd.com/gpu.product-name.{value}"]
      memory: [amd.com/gpu.vram, "amd.com/gpu.vram.{value}", beta.amd.com/gpu.vram, "beta.amd.com/gpu.vram.{value}"]
      memoryUnit: Gi
      part: [amd.com/compute-memory-partition, amd.com/gpu.compute-memory-partition]
    instance: *instance
  drivers:
    gpu.amd.com: {product: productName, pciId: deviceID, part: partitionProfile, memory: memory}
  products:
    MI300X:
      memory: 196592Mi
      fp8: true
      perNode: 8
      labelled:
        amd: [AMD_Instinct_MI300X, AMD_Instinct_MI300X_OAM, AMD_Instinct_MI300X_VF]
        pci: [74a1]
        instance: [Standard_ND96isr_MI300X_v5, Standard_ND96is_MI300X_v5]
    MI325X:
      memory: 256Gi
      fp8: true
      perNode: 8
      aliases: [MI325]
      labelled: {amd: [AMD_Instinct_MI325X, AMD_Instinct_MI325_OAM], pci: [74a5, 74b9]}
    # APUs. Each row stands for all the models that have its PCI ids.
    MI300A: {unifiedMemory: true, fp8: true, labelled: {amd: [AMD_Instinct_MI300A], pci: [74a0]}}
    Radeon 8060S:
      unifiedMemory: true
      aliases: [Radeon 8060S Graphics, Radeon 8050S Graphics, Radeon 8040S Graphics]
      labelled: {pci: ["1586"]}
    Radeon 890M: {unifiedMemory: true, aliases: [Radeon 890M Graphics, Radeon 880M Graphics], labelled: {pci: [150e]}}
    Radeon 860M: {unifiedMemory: true, aliases: [Radeon 860M Graphics, Radeon 840M Graphics], labelled: {pci: ["1114"]}}
    Radeon 780M:
      unifiedMemory: true
      aliases: [Radeon 780M Graphics, Radeon 760M Graphics, Radeon 740M Graphics]
      labelled: {pci: [15bf, 15c8, "1900", "1901"]}
    Radeon 680M: {unifiedMemory: true, aliases: [Radeon 660M], labelled: {pci: ["1681"]}}

npu:
  architectures: [amd64, arm64]
  domain: [huawei.com/topotree.superpodid]
  # Upstream also documents -a5 and -310p, but no record of either for v0.30.0 was found.
  defaultFamily: A2
  publishedFamilies: [A3]
  resources:
    huawei.com/Ascend310: {product: "310"}
    huawei.com/Ascend310P:
      product: 310P
      hamiAnnotation: hami.io/node-register-Ascend310P
      hamiMemory: huawei.com/Ascend310P-memory
    virtual-910: {pattern: 'huawei\.com/Ascend910-(?P<part>\d+c(\.\w+)*)'}
    virtual-310P: {pattern: 'huawei\.com/Ascend310P-(?P<part>\d+c(\.\w+)*)', product: 310P}
    huawei.com/npu-core: {skip: counts cores that only Volcano can make into a device}
    huawei.com/Ascend910A:
      product: 910A
      sharing: hami
      hamiAnnotation: hami.io/node-register-Ascend910A
      hamiMemory: huawei.com/Ascend910A-memory
    huawei.com/Ascend910B2:
      product: 910B2
      sharing: hami
      hamiAnnotation: hami.io/node-register-Ascend910B2
      hamiMemory: huawei.com/Ascend910B2-memory
    huawei.com/Ascend910B3:
      product: 910B3
      sharing: hami
      hamiAnnotation: hami.io/node-register-Ascend910B3
      hamiMemory: huawei.com/Ascend910B3-memory
    huawei.com/Ascend910B4:
      product: 910B4
      sharing: hami
      hamiAnnotation: hami.io/node-register-Ascend910B4
      hamiMemory: huawei.com/Ascend910B4-memory
    huawei.com/Ascend910B4-1:
      product: 910B4-1
      sharing: hami
      hamiAnnotation: hami.io/node-register-Ascend910B4-1
      hamiMemory: huawei.com/Ascend910B4-1-memory
    huawei.com/Ascend910C:
      product: 910C
      sharing: hami
      hamiAnnotation: hami.io/node-register-Ascend910C
      hamiMemory: huawei.com/Ascend910C-memory
  labellers:
    ascend:
      product: [node.kubernetes.io/npu.chip.name]
      memory: [mind-cluster/npu-chip-memory]
      memoryUnit: Gi
    server: {listed: true, product: [accelerator-type]}
    server-type: {product: [servertype], pattern: '(?P<product>Ascend(910B|310P))-\d+'}
  drivers:
    # Its devices give no chip name or memory, so the node's labels are read.
    npu.huawei.com: {}
  products:
    910A:
      family: 910A
      memory: 32Gi
      fp8: false
      counts: [1, 2, 4, 8]
      aliases: [910ProA, 910ProB, 910PremiumA]
      labelled: {ascend: [910A, 910ProA, 910ProB, 910PremiumA], server: [module, half]}
    # Unconfirmed: the 910B1's and 910B2C's memory. Counts above 8 are for servers of two rings.
    910B1:
      <<: &a2
        family: A2
        memory: 64Gi
        fp8: false
        aliases: [910B, A2]
        counts: [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16]
      labelled: {ascend: [910B1], server: &a2-servers [module-910b-8, module-910b-16, card-910b-2, card-910b-infer]}
    910B2: {<<: *a2, labelled: {ascend: [910B2], server: *a2-servers}}
    910B2C: {<<: *a2, labelled: {ascend: [910B2C], server: *a2-servers}}
    910B3: {<<: *a2, labelled: {ascend: [910B3], server: *a2-servers}}
    910B4: {<<: *a2, memory: 32Gi, labelled: {ascend: [910B4], server: *a2-servers}}
    910B4-1: {<<: *a2, labelled: {ascend: [910B4-1], server: *a2-servers}}
    # An A3 reports the plain name. A unit is one of a module's two chips.
    910C:
      family: A3
      memory: 64Gi
      fp8: false
      counts: [1, 2, 4, 6, 8, 10, 12, 14, 16]
      aliases: [A3, Ascend910]
      labelled: {ascend: [Ascend910], server: [module-a3-16, module-a3-16-super-pod, module-a3-8-super-pod]}
    950PR: {family: A5, fp8: true, aliases: ["950", A5], labelled: {ascend: [Ascend950PR]}}
    950DT: {family: A5, fp8: true, aliases: ["950", A5], labelled: {ascend: [Ascend950DT]}}
    # Unconfirmed: no FP8.
    310P3 24GB: {family: 310P, memory: 21527Mi, fp8: false, aliases: [310P], labelled: {ascend: [310P3]}}
    "310": {family: "310"}

xpu:
  architectures: [amd64]
  # From Skylake to Panther Lake. No card's id starts as one of these does.
  integrated: (19|31|3e|45|46|4c|4e|59|5a|64|7d|87|8a|9a|9b|a7|b0|b6)[0-9a-f]{2}
  labellers:
    pci:
      listed: true
      product: ["gpu.intel.com/device-id.0300-{value}.present", "gpu.intel.com/device-id.0380-{value}.present",
                "gpu.intel.com/device-id.0300-{value}.count", "gpu.intel.com/device-id.0380-{value}.count"]
      count: ["gpu.intel.com/device-id.0300-{value}.count", "gpu.intel.com/device-id.0380-{value}.count"]
    intel:
      product: [gpu.intel.com/product]
      count: [gpu.intel.com/device.count]
  drivers:
    gpu.intel.com:
      product: model
      pciId: pciId
      memory: memory
      foreign: {driver: [vfio-pci, xe-vfio-pci]}  # Unconfirmed.
      unhealthy: {health: [Unhealthy]}
  # Unconfirmed: each product's resource and FP8, and all memory but the B60's.
  products:
    Arc Pro B60:
      memory: 24480Mi
      fp8: false
      aliases: [B60]
      resource: gpu.intel.com/xe
      labelled: {pci: [e211]}
    # Two stacks of 64 GB, which a process sees as two devices.
    Max 1550:
      memory: 64Gi
      fp8: false
      resource: gpu.intel.com/i915
      labelled: {intel: [Max_1550], pci: [0bd5, 0bd6]}
    Max 1100: {memory: 48Gi, fp8: false, resource: gpu.intel.com/i915, labelled: {intel: [Max_1100]}}
    Flex 170: {memory: 16Gi, fp8: false, resource: gpu.intel.com/i915, labelled: {intel: [Flex_170]}}
    Flex 140: {memory: 6Gi, fp8: false, resource: gpu.intel.com/i915, labelled: {intel: [Flex_140]}}

musa:
  architectures: [amd64]
  resources:
    mthreads.com/sgpu-core: {skip: "counts a card's cores, not devices"}

cpu:
  architectures: [amd64, arm64]
