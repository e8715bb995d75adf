"""Tells which of Vulkan's extensions and features serve only drawing, displays or video."""

import re

# A name that is not known here counts as one that compute needs.
_TOPICS = """
    video optical_flow swapchain present display surface hdr_ full_screen low_latency anti_lag
    frame_boundary render raster draw fragment vertex geometry_?shader tessellation mesh_shader
    culling cull_?distance clip_ clipdistance viewport scissor depth stencil blend logicop color
    attachment framebuffer subpass multiview multisampl sample_ samples$ samplerate coverage shading
    primitive transform_feedback dynamic_state graphics_ index_?type lines$ largepoints fillmode
    fill_rectangle discard_rect alphatoone dither occlusion helper_?invocation shaderoutputlayer
    storageinputoutput ray_tracing micromap ycbcr texture_?compression astc pvrtc _formats$ cube
    anisotropy tile_ load_store_op _resolve filter_cubic
"""
_FOR_GRAPHICS = re.compile("|".join(_TOPICS.split()), re.IGNORECASE)


def is_for_graphics(capability: str) -> bool:
    return bool(_FOR_GRAPHICS.search(capability))
