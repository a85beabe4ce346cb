% Times the VBA toolbox, in the folder given as the argument, on case.mat. It prints F and the CPU seconds.
warning('off', 'all');
addpath(genpath(argv(){1}));

function [next, by_state, by_theta] = f_lin(x, theta, u, ~)
  A = [theta(1) -0.3; 0.3 theta(2)];
  next = A * x + [u; 0];
  by_state = A';
  by_theta = diag(x);
end

function [y, by_state, by_phi] = g_lin(x, ~, ~, ~)
  by_state = [1 0.5; 0 1];
  y = by_state' * x;
  by_phi = [];
end

function [next, by_state, by_theta] = f_well(x, theta, ~, ~)
  by_theta = 0.1 * exp(theta) .* [x; -x^3];
  next = x + sum(by_theta);
  by_state = 1 + 0.1 * (exp(theta(1)) - 3 * exp(theta(2)) * x^2);
end

function [y, by_state, by_phi] = g_state(x, ~, ~, ~)
  y = x;
  by_state = 1;
  by_phi = [];
end

% The toolbox's own looks up its version online.
function version = VBA_version()
  version = struct();
end

load('case.mat');
options = struct('priors', priors, 'DisplayWin', 0, 'verbose', 0, 'updateHP', update);
dim = struct('n', numel(priors.muX0), 'n_theta', numel(priors.muTheta), 'n_phi', 0);
began = cputime;
[~, out] = VBA_NLStateSpaceModel(y, u, str2func(f), str2func(g), dim, options);
printf('%f %f\n', out.F, cputime - began);
