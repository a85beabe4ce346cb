function models = vba_models()
% The evolution and observation functions of the cases that are timed, with their Jacobians.
models = struct('f_lin', @f_lin, 'g_lin', @g_lin, 'f_well', @f_well, 'g_state', @g_state, 'f_q', @f_q, 'g_q', @g_q);
end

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

function [next, by_state, by_theta] = f_q(x, theta, u, ~)
rate = 1 / (1 + exp(-theta));
surprise = u(1:2) .* (u(3) - x);
next = x + rate * surprise;
by_state = diag(1 - rate * u(1:2));
by_theta = rate * (1 - rate) * surprise';
end

function [y, by_state, by_phi] = g_q(x, phi, ~, ~)
logit = exp(phi) * (x(1) - x(2));
y = 1 / (1 + exp(-logit));
by_state = y * (1 - y) * exp(phi) * [1; -1];
by_phi = y * (1 - y) * logit;
end
