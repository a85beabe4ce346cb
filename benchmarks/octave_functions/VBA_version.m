function version = VBA_version()
% The toolbox's own looks up its version online.
version = struct();
end
