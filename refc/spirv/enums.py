"""This module lists the enumerants of SPIR-V and its extended instruction sets that we use."""

from enum import IntEnum, IntFlag


class Op(IntEnum):
    Name = 5
    Extension = 10
    ExtInstImport = 11
    ExtInst = 12
    MemoryModel = 14
    EntryPoint = 15
    ExecutionMode = 16
    Capability = 17
    TypeVoid = 19
    TypeBool = 20
    TypeInt = 21
    TypeFloat = 22
    TypeVector = 23
    TypeArray = 28
    TypeStruct = 30
    TypePointer = 32
    TypeFunction = 33
    ConstantTrue = 41
    ConstantFalse = 42
    Constant = 43
    Function = 54
    FunctionParameter = 55
    FunctionEnd = 56
    FunctionCall = 57
    Variable = 59
    Load = 61
    Store = 62
    AccessChain = 65
    PtrAccessChain = 67
    Decorate = 71
    MemberDecorate = 72
    CompositeConstruct = 80
    CompositeExtract = 81
    ConvertFToU = 109
    ConvertFToS = 110
    ConvertSToF = 111
    ConvertUToF = 112
    UConvert = 113
    SConvert = 114
    FConvert = 115
    ConvertUToPtr = 120
    Bitcast = 124
    IAdd = 128
    FAdd = 129
    ISub = 130
    FSub = 131
    IMul = 132
    FMul = 133
    UDiv = 134
    SDiv = 135
    FDiv = 136
    UMulExtended = 151
    IsNan = 156
    LogicalEqual = 164
    LogicalNotEqual = 165
    LogicalOr = 166
    LogicalAnd = 167
    LogicalNot = 168
    Select = 169
    IEqual = 170
    INotEqual = 171
    ULessThan = 176
    SLessThan = 177
    ULessThanEqual = 178
    SLessThanEqual = 179
    FOrdEqual = 180
    FUnordNotEqual = 183
    FOrdLessThan = 184
    FOrdLessThanEqual = 188
    ShiftRightLogical = 194
    ShiftRightArithmetic = 195
    ShiftLeftLogical = 196
    BitwiseOr = 197
    BitwiseXor = 198
    BitwiseAnd = 199
    Not = 200
    BitCount = 205
    ControlBarrier = 224
    AtomicIAdd = 234
    AtomicSMin = 236
    AtomicUMin = 237
    AtomicSMax = 238
    AtomicUMax = 239
    AtomicAnd = 240
    AtomicOr = 241
    AtomicXor = 242
    Phi = 245
    LoopMerge = 246
    SelectionMerge = 247
    Label = 248
    Branch = 249
    BranchConditional = 250
    Return = 253
    ReturnValue = 254
    GroupNonUniformShuffleXor = 346


class Glsl(IntEnum):
    """GLSL.std.450's instructions, under OpenCL's names where both sets have one."""

    rint = 2
    floor = 8
    ceil = 9
    sqrt = 31
    fma = 50
    find_u_msb = 75


class OpenCl(IntEnum):
    ceil = 12
    floor = 25
    fma = 26
    rint = 53
    sqrt = 61
    clz = 151
    vload_half = 173
    vstore_half_r = 176


class Capability(IntEnum):
    Shader = 1
    Addresses = 4
    Kernel = 6
    Float16Buffer = 8
    Float16 = 9
    Float64 = 10
    Int64 = 11
    Int16 = 22
    Int8 = 39
    GroupNonUniform = 61
    GroupNonUniformShuffle = 65
    StorageBuffer16BitAccess = 4433
    StorageBuffer8BitAccess = 4448
    DenormPreserve = 4464
    SignedZeroInfNanPreserve = 4466
    RoundingModeRTE = 4467
    VulkanMemoryModel = 5345
    PhysicalStorageBufferAddresses = 5347


class Addressing(IntEnum):
    Physical64 = 2
    PhysicalStorageBuffer64 = 5348


class MemoryModel(IntEnum):
    OpenCL = 2
    Vulkan = 3


class ExecutionModel(IntEnum):
    GLCompute = 5
    Kernel = 6


class Mode(IntEnum):
    LocalSize = 17
    ContractionOff = 31
    DenormPreserve = 4459
    SignedZeroInfNanPreserve = 4461
    RoundingModeRTE = 4462


class Rounding(IntEnum):
    RTE = 0


class Storage(IntEnum):
    Input = 1
    Workgroup = 4
    CrossWorkgroup = 5
    Function = 7
    PushConstant = 9
    PhysicalStorageBuffer = 5349


class Decoration(IntEnum):
    Block = 2
    BuiltIn = 11
    Constant = 22
    Offset = 35
    NoContraction = 42
    Alignment = 44


class BuiltIn(IntEnum):
    WorkgroupId = 26
    LocalInvocationId = 27
    SubgroupSize = 36
    SubgroupId = 40
    SubgroupLocalInvocationId = 41


class Scope(IntEnum):
    Device = 1
    Workgroup = 2
    Subgroup = 3
    QueueFamily = 5


class Semantics(IntFlag):
    Relaxed = 0x0000
    AcquireRelease = 0x0008
    SequentiallyConsistent = 0x0010
    UniformMemory = 0x0040
    WorkgroupMemory = 0x0100
    CrossWorkgroupMemory = 0x0200
    MakeAvailable = 0x2000
    MakeVisible = 0x4000


class Access(IntFlag):
    Aligned = 0x0002
    NonPrivatePointer = 0x0020
