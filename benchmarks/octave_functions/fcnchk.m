function f = fcnchk(f, varargin)
% Octave lacks this MATLAB function. SPM calls it to turn a name into a handle, and relies on its refusing an empty one.
assert(~isempty(f));
if ischar(f), f = str2func(f); end
end
