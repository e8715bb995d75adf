"""Compiles what NVRTC makes of a kernel for the host, so that the stand-in drivers can run it.

python ptx.py TEXT OPTIONS LIBRARY reads PTX or OpenCL C. The library has a function for each
kernel. It knows the instructions that perfgate's kernels come to, after NVIDIA's PTX ISA manual.
"""

import re
import subprocess
import sys
from pathlib import Path

SALT = "1511506142"  # The stand-ins put this in place of a salt, so that one build serves all.
HEAD = """
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
typedef uint64_t u64; typedef int64_t s64; typedef uint32_t u32; typedef int32_t s32;
typedef uint16_t u16; typedef int16_t s16; typedef uint8_t u8; typedef int8_t s8;
typedef float f32; typedef double f64; typedef uint32_t pred; typedef _Float16 f16;
typedef union {
    u64 u64; s64 s64; u32 u32; s32 s32; u16 u16; s16 s16; u8 u8; s8 s8;
    f16 f16; f16 halves[2]; f32 f32; f64 f64; pred pred;
} Register;
#define AS(kind, word) ((Register){.u32 = word}).kind
static char shared[1 << 16];
static u32 bf16(f32 x) {
    u32 bits = ((Register){.f32 = x}).u32;
    return bits + 0x7fff + (bits >> 16 & 1) >> 16;
}
static u32 fma_f16x2(u32 a, u32 b, u32 c) {
    Register sum;
    for (int n = 0; n < 2; n++)
        sum.halves[n] = (f64)AS(halves[n], a) * AS(halves[n], b) + AS(halves[n], c);
    return sum.u32;
}
static u32 fma_bf16x2(u32 a, u32 b, u32 c) {
    u32 low = bf16(fmaf(AS(f32, a << 16), AS(f32, b << 16), AS(f32, c << 16))), top = 0xffff0000;
    return low | bf16(fmaf(AS(f32, a & top), AS(f32, b & top), AS(f32, c & top))) << 16;
}
static s32 dp4a(s32 a, s32 b, s32 sum) {
    for (int n = 0; n < 32; n += 8) sum += (s8)(a >> n) * (s8)(b >> n);
    return sum;
}
static u32 prmt(u64 a, u64 b, u32 picks) {
    u32 word = 0;
    for (int n = 0; n < 4; n++, picks >>= 4) {
        s8 byte = (b << 32 | a) >> 8 * (picks & 7);
        word |= (u8)(picks & 8 ? byte >> 7 : byte) << 8 * n;
    }
    return word;
}
"""
# The stand-in for OpenCL compiles with NVRTC too, whose macros lack these.
NARROW = """
typedef unsigned short half;
#define as_uint __float_as_uint
#define as_float __uint_as_float
#define as_char4(word) make_char4(word, word >> 8, word >> 16, word >> 24)
float vload_half(size_t i, const half *at) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(at[i]));
    return x;
}
void vstore_half(float x, size_t i, half *at) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(at[i]) : "f"(x));
}
"""
# Each thread runs up to its next barrier, and the block goes round until all have returned.
LAUNCH = """
int launch_{name}(const u32 *grid, const u32 *block, const u64 *args, const u32 *sizes, u32 salt) {{
    const u32 takes[] = {{{sizes}0}};
    if (memcmp(sizes, takes, sizeof takes)) return 1;
    u32 threads = block[0] * block[1] * block[2];
    struct {name}_thread *all = malloc(threads * sizeof *all);
    for (u64 b = 0; b < (u64)grid[0] * grid[1] * grid[2]; b++) {{
        u32 ctaid[] = {{b % grid[0], b / grid[0] % grid[1], b / grid[0] / grid[1]}};
        for (u32 turn = 0, waiting = 1; waiting; turn++) {{
            u32 tid[3], t = waiting = 0;
            for (tid[2] = 0; tid[2] < block[2]; tid[2]++)
            for (tid[1] = 0; tid[1] < block[1]; tid[1]++)
            for (tid[0] = 0; tid[0] < block[0]; tid[0]++) {{
                struct {name}_thread *own = all + t;
                t += {has_barriers};
                if (!turn || !{has_barriers}) own->resume = 0;
                if (own->resume < 0) continue;
                own->resume = {name}_step(own, tid, block, ctaid, grid, args, salt);
                waiting += own->resume > 0;
            }}
        }}
    }}
    free(all);
    return 0;
}}
"""
FORMULAS = {
    "mov": "{0}", "cvta": "{0}", "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}",
    "mad": "{0} * {1} + {2}", "div": "{0} / {1}", "rem": "{0} % {1}", "neg": "-{0}",
    "and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "shl": "{0} << {1}",
    "shr": "{0} >> {1}", "min": "{0} < {1} ? {0} : {1}", "max": "{0} > {1} ? {0} : {1}",
    "selp": "{2} ? {0} : {1}", "abs": "fabs({0})", "fma": "(double){0} * {1} + {2}",
    "rcp": "1 / {0}", "sqrt": "sqrt({0})", "rsqrt": "1 / sqrt({0})", "ex2": "exp2f({0})",
    "lg2": "log2f({0})", "sin": "sinf({0})", "cos": "cosf({0})", "copysign": "copysign({1}, {0})",
    "dp4a": "dp4a({0}, {1}, {2})", "prmt": "prmt({0}, {1}, {2})",
    "shf": "((u64){1} << 32 | {0}) << {2} >> 32",
    "bfi": "{1} & ~((1ull << {3}) - 1 << {2}) | ({0} & (1ull << {3}) - 1) << {2}",
}  # fmt: skip
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
ROUNDINGS = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def register_name(word):
    return f"t->r_{word[1:]}"


class Kernel:
    def __init__(self, name, parameters, body):
        self.name, self.barriers = name, 0
        found = re.findall(r"\.param \.[a-z](\d+)[^,]*?(\w+)\s*(?:,|$)", parameters)
        self.sizes = [int(bits) // 8 for bits, _ in found]
        self.symbols = {name: f"(u64)(args + {n})" for n, (_, name) in enumerate(found)}
        used = {"shared": 0, "local": 0}
        for space, symbol, size in re.findall(r"\.(shared|local) .*?(\w+)\[(\d+)\]", body):
            self.symbols[symbol] = str(used[space])
            used[space] += -(-int(size) // 16) * 16
        self.local_bytes = used["local"] + 16
        self.registers = sorted(set(re.findall(r"%(\w+)(?![\w.<])", body)))
        lines = (line.strip() for line in re.sub(r"//.*", "", body).splitlines())
        self.code = [self.statement(line) for line in lines if line and line[0] not in ".{}"]

    def value(self, word, kind):
        if special := re.fullmatch(r"%(\w+)\.([xyz])", word):
            return f"{special[1]}[{'xyz'.index(special[2])}]"
        if word.startswith("%"):
            return f"{register_name(word)}.{kind}"
        if word[:2] in ("0f", "0d"):
            return f"((Register){{.u64 = 0x{word[2:]}}}).{kind}"
        return f"({kind})({'salt' if word == SALT else self.symbols.get(word, word)})"

    def address(self, word, space):
        base, _, offset = word.strip("[]").partition("+")
        start = {"shared": "shared + (u32)", "local": "t->local + (u32)"}.get(space, "(char *)")
        return f"({start}({self.value(base, 'u64')} + {offset or 0}))"

    def statement(self, line):
        if line.endswith(":"):
            return f"{line.lstrip('$')};"
        negated, guard, operation, rest = re.match(
            r"(?:@(!?)(%\w+)\s+)?([\w.]+)\s*(.*);", line
        ).groups()
        words = re.findall(r"\{[^}]*\}|[^,\s]+", rest)
        code = self.instruction(re.sub(r"\.b(\d)", r".u\1", operation).split("."), words)
        return f"if ({negated}{self.value(guard, 'pred')}) {{ {code} }}" if guard else code

    def instruction(self, parts, words):
        name, kind = parts[0], parts[-1]
        if name == "ret":
            return "return -1;"
        if name == "bra":
            return f"goto {words[0].lstrip('$')};"
        if name == "bar":
            self.barriers += 1
            return f"return {self.barriers}; barrier{self.barriers}:;"
        if name in ("ld", "st", "atom"):
            return self.access(parts, words)
        if kind.endswith("x2") or parts[-2:] == ["bf16x2", "f32"]:
            values = [self.value(word, "f32" if name == "cvt" else "u32") for word in words[1:]]
            formula = (
                "bf16({}) << 16 | bf16({})" if name == "cvt" else f"fma_{kind}({{}}, {{}}, {{}})"
            )
            return f"{self.value(words[0], 'u32')} = {formula.format(*values)};"
        result, values = kind, [self.value(word, kind) for word in words[1:]]
        if name == "setp":
            result, test = "pred", f"{values[0]} {COMPARISONS[parts[1][:2]]} {values[1]}"
            formula = f"{test} || isunordered({values[0]}, {values[1]})" if parts[1][2:] else test
        elif name == "cvt":
            result, formula = parts[-2], f"{ROUNDINGS.get(parts[1], '')}({values[0]})"
            formula = f"fmin(fmax({formula}, 0), 1)" if "sat" in parts else formula
        else:
            if "wide" in parts:
                result = f"{kind[0]}64"
                values = [f"({result}){value}" for value in values[:2]]
                values += [self.value(word, result) for word in words[3:]]
            if name in ("selp", "shl", "shr"):
                values[-1] = self.value(words[-1], "u32")
            assert "hi" not in parts and "r" not in parts
            formula = FORMULAS[name].format(*values)
        return f"{self.value(words[0], result)} = {formula};"

    def access(self, parts, words):
        name, space, kind = parts[0], parts[1], parts[-1]
        held, place = words[::-1] if name == "st" else words[:2]
        cells = f"(({kind} *){self.address(place, space)})"
        if name == "atom":
            assert parts[2] == "add"
            added = self.value(words[2], kind)
            return f"{self.value(held, kind)} = {cells}[0]; {cells}[0] += {added};"
        lanes = enumerate(re.findall(r"[^{},\s]+", held))
        if name == "st":
            return " ".join(f"{cells}[{n}] = {self.value(lane, kind)};" for n, lane in lanes)
        # A load into a wider register is extended.
        wide = kind if kind[0] == "f" else f"{kind[0]}64"
        return " ".join(f"{self.value(lane, wide)} = {cells}[{n}];" for n, lane in lanes)

    def __str__(self):
        resumes = (f"if (t->resume == {n}) goto barrier{n};" for n in range(1, self.barriers + 1))
        registers = "".join(f"Register r_{name}; " for name in self.registers)
        return "\n".join(
            [
                f"struct {self.name}_thread {{",
                f"  {registers} int resume; _Alignas(16) char local[{self.local_bytes}]; }};",
                f"static int {self.name}_step(struct {self.name}_thread *t, const u32 *tid,",
                "  const u32 *ntid, const u32 *ctaid, const u32 *nctaid,",
                "  const u64 *args, u32 salt) {",
                *resumes,
                *self.code,
                "}",
                LAUNCH.format(
                    name=self.name,
                    sizes="".join(f"{size}, " for size in self.sizes),
                    has_barriers=min(self.barriers, 1),
                ),
            ]
        )


def main(text_file, options, library):
    text = Path(text_file).read_text()
    if ".entry" not in text:
        from perfgate.node.backends import nvrtc

        nvrtc.load()
        text = nvrtc.compiled(NARROW * ("vload_half" in text) + text, options, 90).decode()
    entries = re.findall(r"(?ms)\.entry (\w+)\((.*?)\).*?^\{(.*?)^\}", text)
    code = HEAD + "".join(str(Kernel(*entry)) for entry in entries)
    flags = ["-O1", "-fwrapv", "-fno-strict-aliasing", "-shared", "-fPIC", "-w"]
    subprocess.run(
        ["cc", *flags, "-xc", "-", "-o", library, "-lm"], input=code.encode(), check=True
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
