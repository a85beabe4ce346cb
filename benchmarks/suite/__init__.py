"""Every family, group tool and command at three sizes: python -m benchmarks.suite"""
