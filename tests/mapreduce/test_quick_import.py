import subprocess
import sys


def test_mrjob_works_without_setuptools_being_imported():
    program = (
        "import sys; from cnn_mr import train; from mrjob.compat import version_gte; from mrjob.util import which; "
        "print({'setuptools', 'distutils'} & set(sys.modules), version_gte('7.13.0', '7.2'), version_gte('3', '3.1'), "
        "which('sh', path='/bin'))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set() True False /bin/sh\n"
