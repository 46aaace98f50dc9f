"""These rules are for the domain `com.microsoft`, in which ONNX Runtime defines its fused ops."""
