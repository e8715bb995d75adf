import pytest

from perfgate.matrix.document import Document
from perfgate.matrix.sources import read_kernel
from perfgate.model.errors import InputError


@pytest.fixture
def kernel(project):
    def read(files, options=""):
        for name, text in files.items():
            project.write(name, text)
        return read_kernel(Document(project.folder / "matrix.yaml"), (), "src/k.cl", options)

    return read


def test_headers_are_found_beside_the_file_in_its_options_and_beside_the_matrix(kernel):
    files = {"src/a.h": "A", "a.h": "not this", "my inc/b.h": "B", "c.h": "C"}
    files["src/k.cl"] = '#include "a.h"\n # include <b.h>\n#include "c.h"\nend'
    lines = kernel(files, '-DX -I "my inc"').splitlines()
    assert [line for line in lines if line and line[0] != "#"] == ["A", "B", "C", "end"]
    assert lines[-3:] == ['#line 3 "k.cl"', "", "end"]


def test_what_is_no_include_or_is_not_found_stays(kernel):
    text = '/*\n#include "a.h"\n*/\n// #include "a.h"\n#include <a.h>\n#include "gone.h"\n'
    assert kernel({"src/k.cl": text, "src/a.h": "A"}) == text


def test_headers_may_include_each_other(kernel):
    files = {"src/k.cl": '#include "a.h"', "a.h": 'A\n#include "b.h"', "b.h": 'B\n#include "a.h"'}
    whole = kernel(files)
    assert (whole.count("A"), whole.count("B")) == (1, 1)


def test_headers_that_multiply_are_refused(kernel):
    files = {f"{n}.h": f'#include "{n + 1}.h"\n' * 2 for n in range(40)}
    with pytest.raises(InputError, match="over 1000 headers"):
        kernel(files | {"src/k.cl": '#include "0.h"'})
