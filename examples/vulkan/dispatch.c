// Usage: dispatch SHADER.spv GROUPS. Prints the median time of one dispatch and its wait.
// The shader gets a storage buffer of 16 MiB at each of the bindings 0 and 1.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <vulkan/vulkan.h>

#define CHECK(call) if ((call) < 0) { fprintf(stderr, "%s failed\n", #call); exit(1); }
#define INFO(type, name, ...) &(type){.sType = VK_STRUCTURE_TYPE_##name, __VA_ARGS__}

enum { BUFFERS = 2, BYTES = 16 << 20, MOST_CALLS = 5000 };
static const double SECONDS = 0.3;
static VkPhysicalDevice card;
static VkDevice device;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static VkBuffer new_buffer(void) {
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties kinds;
    float *values;
    CHECK(vkCreateBuffer(device, INFO(VkBufferCreateInfo, BUFFER_CREATE_INFO, .size = BYTES,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT), NULL, &buffer));
    vkGetBufferMemoryRequirements(device, buffer, &needs);
    vkGetPhysicalDeviceMemoryProperties(card, &kinds);
    uint32_t kind = 0;
    while (!(needs.memoryTypeBits >> kind & 1)
           || !(kinds.memoryTypes[kind].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT))
        kind++;
    CHECK(vkAllocateMemory(device, INFO(VkMemoryAllocateInfo, MEMORY_ALLOCATE_INFO,
        .allocationSize = needs.size, .memoryTypeIndex = kind), NULL, &memory));
    CHECK(vkBindBufferMemory(device, buffer, memory, 0));
    CHECK(vkMapMemory(device, memory, 0, BYTES, 0, (void **)&values));
    for (size_t i = 0; i < BYTES / sizeof *values; i++)
        values[i] = 0.5f + i % 1021 / 1021.0f;
    return buffer;
}

static VkPipeline new_pipeline(const char *path, VkPipelineLayout layout) {
    static uint32_t code[1 << 18];
    VkShaderModule module;
    VkPipeline pipeline;
    FILE *file = fopen(path, "rb");
    CHECK(file ? 0 : -1);
    size_t size = fread(code, 1, sizeof code, file);
    CHECK(vkCreateShaderModule(device, INFO(VkShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO,
        .codeSize = size, .pCode = code), NULL, &module));
    CHECK(vkCreateComputePipelines(device, VK_NULL_HANDLE, 1,
        INFO(VkComputePipelineCreateInfo, COMPUTE_PIPELINE_CREATE_INFO, .layout = layout,
            .stage = *INFO(VkPipelineShaderStageCreateInfo, PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module, .pName = "main")),
        NULL, &pipeline));
    return pipeline;
}

static VkDescriptorSet new_set(VkPipelineLayout *layout) {
    const VkDescriptorType storage = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER;
    VkDescriptorSetLayoutBinding bindings[BUFFERS];
    VkDescriptorSetLayout set_layout;
    VkDescriptorPool pool;
    VkDescriptorSet set;
    for (int n = 0; n < BUFFERS; n++)
        bindings[n] = (VkDescriptorSetLayoutBinding){n, storage, 1, VK_SHADER_STAGE_COMPUTE_BIT};
    CHECK(vkCreateDescriptorSetLayout(device, INFO(VkDescriptorSetLayoutCreateInfo,
        DESCRIPTOR_SET_LAYOUT_CREATE_INFO, .bindingCount = BUFFERS, .pBindings = bindings),
        NULL, &set_layout));
    CHECK(vkCreatePipelineLayout(device, INFO(VkPipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = 1, .pSetLayouts = &set_layout), NULL, layout));
    CHECK(vkCreateDescriptorPool(device, INFO(VkDescriptorPoolCreateInfo, DESCRIPTOR_POOL_CREATE_INFO,
        .maxSets = 1, .poolSizeCount = 1, .pPoolSizes = &(VkDescriptorPoolSize){storage, BUFFERS}),
        NULL, &pool));
    CHECK(vkAllocateDescriptorSets(device, INFO(VkDescriptorSetAllocateInfo, DESCRIPTOR_SET_ALLOCATE_INFO,
        .descriptorPool = pool, .descriptorSetCount = 1, .pSetLayouts = &set_layout), &set));
    for (int n = 0; n < BUFFERS; n++)
        vkUpdateDescriptorSets(device, 1, INFO(VkWriteDescriptorSet, WRITE_DESCRIPTOR_SET, .dstSet = set,
            .dstBinding = n, .descriptorCount = 1, .descriptorType = storage,
            .pBufferInfo = &(VkDescriptorBufferInfo){new_buffer(), 0, BYTES}), 0, NULL);
    return set;
}

int main(int argc, char **argv) {
    if (argc != 3) return fprintf(stderr, "usage: dispatch SHADER.spv GROUPS\n"), 2;
    VkInstance instance;
    uint32_t cards = 1, family = 0, count = 16;
    VkQueueFamilyProperties families[16];
    CHECK(vkCreateInstance(INFO(VkInstanceCreateInfo, INSTANCE_CREATE_INFO, .pApplicationInfo =
        INFO(VkApplicationInfo, APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2)), NULL, &instance));
    CHECK(vkEnumeratePhysicalDevices(instance, &cards, &card));
    CHECK(cards ? 0 : -1);
    vkGetPhysicalDeviceQueueFamilyProperties(card, &count, families);
    while (!(families[family].queueFlags & VK_QUEUE_COMPUTE_BIT)) family++;
    CHECK(vkCreateDevice(card, INFO(VkDeviceCreateInfo, DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
        .pQueueCreateInfos = INFO(VkDeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO,
            .queueFamilyIndex = family, .queueCount = 1, .pQueuePriorities = &(float){1})), NULL, &device));

    VkQueue queue;
    VkPipelineLayout layout;
    VkCommandPool pool;
    VkCommandBuffer commands;
    VkFence fence;
    VkDescriptorSet set = new_set(&layout);
    vkGetDeviceQueue(device, family, 0, &queue);
    CHECK(vkCreateFence(device, INFO(VkFenceCreateInfo, FENCE_CREATE_INFO), NULL, &fence));
    CHECK(vkCreateCommandPool(device, INFO(VkCommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO,
        .queueFamilyIndex = family), NULL, &pool));
    CHECK(vkAllocateCommandBuffers(device, INFO(VkCommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool, .commandBufferCount = 1), &commands));
    CHECK(vkBeginCommandBuffer(commands, INFO(VkCommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO)));
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, new_pipeline(argv[1], layout));
    vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, layout, 0, 1, &set, 0, NULL);
    vkCmdDispatch(commands, atoi(argv[2]), 1, 1);
    CHECK(vkEndCommandBuffer(commands));

    static double times[MOST_CALLS];
    const VkSubmitInfo *submission =
        INFO(VkSubmitInfo, SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands);
    int calls = 0;
    for (double end = now() + SECONDS; calls < 5 || (calls < MOST_CALLS && now() < end); calls++) {
        double start = now();
        CHECK(vkQueueSubmit(queue, 1, submission, fence));
        CHECK(vkWaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX));
        times[calls] = now() - start;
        CHECK(vkResetFences(device, 1, &fence));
    }
    qsort(times, calls, sizeof *times, ascending);
    printf("median %.2f us\n", times[calls / 2] * 1e6);
}
