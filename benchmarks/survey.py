"""The shares of definite H in docs/survey.md. These are counts, not timings."""

from concurrent.futures import ProcessPoolExecutor

import symplateau as spl

if __name__ == "__main__":
    with ProcessPoolExecutor() as executor:
        for bias in (True, False):
            result = spl.survey(150, bias=bias, executor=executor)
            print(f"\nbias={bias!r}\n\n{result}", flush=True)
