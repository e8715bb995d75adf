"""The Vulkan backend. It calls the loader through ctypes, with no layer of its own between."""
